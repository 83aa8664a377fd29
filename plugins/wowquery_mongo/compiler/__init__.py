"""Statements as aggregation pipelines. It needs no connection.

A pipeline holds its operands, so it is built for each call: that costs no more than filling in a kept one.
"""
