"""The query tree, its JSON form and the `F` builder."""
