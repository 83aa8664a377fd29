"""The API without `await`: a shell over the async one, with no logic of its own."""
