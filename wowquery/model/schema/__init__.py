"""Derives, from an application's annotated classes, the schema that planners and stores work with.

- `annotations` parses annotations into the tree of `declared_types`, with the help of `type_hints`.
- `scalar_types` and `class_adapters` know the supported scalar types and class libraries.
- `shape_builder` turns that tree into `shapes`, which no longer refer to any Python class.
- `paths` checks a model's indexes and former names against its shapes, and `references` its `Ref` markers.
- `keys` and `text` give the forms in which every store compares values and searches words.
"""
