"""What `settings.layers` needs of dynaconf beyond the names that it exports. These fail if one moves."""

import io


def test_the_toml_loader_parses_text_and_hands_it_unevaluated_to_the_filter():
    from dynaconf.base import Settings
    from dynaconf.loaders import toml_loader

    seen = []
    settings = Settings(
        dynaconf_skip_loaders=True,
        ENVIRONMENTS_FOR_DYNACONF=False,
        filter_strategy=lambda parsed: seen.append(parsed) or {},
    )
    toml_loader.load(settings, env="main", filename=["wow.maxWait = '@int 5'\n"])
    assert seen == [{"WOW": {"maxWait": "@int 5"}}]
    assert settings.get("wow") is None


def test_the_dotenv_parser_gives_each_line_unexpanded_with_its_text_and_number():
    from dynaconf.vendor.dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO("A=${HOME}\nset B=1\n"))
    assert [(it.key, it.value, it.original.string, it.original.line) for it in lines] == [
        ("A", "${HOME}", "A=${HOME}\n", 1),
        (None, None, "set B=1\n", 2),
    ]
