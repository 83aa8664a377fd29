"""Lines for `wowquery import`."""

import json


def line(id, name, body=None, **members):
    return json.dumps({"id": id, "events": [{"name": name, "body": body or {}}], **members})


def written(id, text="text", amount=1, **members):
    return line(id, "Written", {"text": text, "amount": amount}, **members)


def added(id, amount=1, **members):
    return line(id, "Added", {"amount": amount}, **members)
