"""The routes that need a caller: `queries`, `aggregates`, `named_queries` and `catalog`, listed in `table`.

`openapi_document` puts their descriptions together.

To add a route:

- Write its handler in one of these modules. It calls `request.authorize()`, passes the target and the
  access that it gets to a method of the gateway, and returns a `Response`. If its path names no model, it
  calls `request.authorize_all()` instead.
- Write its `describe_` function after it, which gives its part of the OpenAPI document.
- Add a line to `ROUTES` in `table`, with the URL parameters that it takes. The first route that matches
  answers.
- Add it to `ATTEMPTS` in `tests/http/test_isolation.py`, which tries every route for leaks between scopes,
  and to the table in `docs/http.md`. `tests/http/test_openapi.py` calls it too, and may need sample input.
"""
