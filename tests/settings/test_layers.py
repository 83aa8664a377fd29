import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from dynaconf import Dynaconf

from tests.settings.loading import faults, refusal
from wowquery.settings import WowProperties, load_settings


def queued(number):
    return f"[wow.query]\nmax-queued = {number}\n"


def test_with_nothing_given_every_key_is_at_its_default():
    settings = load_settings()
    assert settings == WowProperties()
    assert settings.origins == {}


def test_each_layer_beats_those_before_it(folder):
    arguments = {"profiles": ["a", "b"], "environ": {}, "overrides": {"wow": {}}}
    files = ["settings.toml", "settings.a.toml", "settings.b.toml", ".secrets.toml"]
    for name in files:
        (folder / name).touch()

    def winner():
        settings = load_settings(**arguments)
        return settings.query.max_queued, settings.origins["wow.query.max-queued"]

    for number, name in enumerate(files):
        (folder / name).write_text(queued(number))
        assert winner() == (number, name)
    (folder / ".env").write_text("WOW_QUERY_MAX_QUEUED=4")
    assert winner() == (4, "WOW_QUERY_MAX_QUEUED in .env")
    arguments["environ"]["WOW_QUERY__MAX_QUEUED"] = "5"
    assert winner() == (5, "WOW_QUERY__MAX_QUEUED in the environment")
    arguments["overrides"]["wow"] = {"query": {"maxQueued": 6}}
    assert winner() == (6, "overrides")


def test_tables_merge_and_lists_replace(folder):
    (folder / "settings.toml").write_text('[wow]\nmodels = ["a", "b"]\nquery.max-wait = "1s"')
    (folder / ".secrets.toml").write_text('[wow]\nmodels = ["c"]\nquery.max-queued = 3')
    settings = load_settings()
    assert (settings.models, settings.query.max_queued) == (("c",), 3)
    assert settings.query.max_wait == timedelta(seconds=1)


def test_files_merge_by_key_whatever_its_spelling_and_stores_by_their_exact_names(folder):
    (folder / "settings.toml").write_text("[wow]\nquery.max-queued = 1\nstores.EU.url = 'memory://'")
    (folder / ".secrets.toml").write_text("[wow]\nquery.maxQueued = 2\nstores.eu.url = 'memory://'")
    settings = load_settings()
    assert (settings.query.max_queued, list(settings.stores)) == (2, ["EU", "eu"])


def test_dynaconfs_merge_tokens_mean_nothing(folder):
    (folder / "settings.toml").write_text("wow.models = ['a']")
    (folder / ".secrets.toml").write_text("wow.models = ['dynaconf_merge', 'b']")
    assert load_settings().models == ("dynaconf_merge", "b")
    (folder / ".secrets.toml").write_text("wow.dynaconf_merge = true")
    assert faults(refusal()) == [("wow.dynaconf_merge", "unknown-key")]


def test_profiles_come_from_the_argument_then_the_environment_then_dotenv(folder):
    for number in range(3):
        (folder / f"settings.p{number}.toml").write_text(queued(number))
    (folder / ".env").write_text("WOW_PROFILES=p0")
    assert load_settings().query.max_queued == 0
    assert load_settings(environ={"WOW_PROFILES": "p2, p1"}).query.max_queued == 1
    assert load_settings(environ={"WOW_PROFILES": "p1"}, profiles=["p2"]).query.max_queued == 2


def test_a_named_file_replaces_the_usual_one_and_has_its_profiles_beside_it(folder):
    (folder / "settings.toml").write_text("wow.follow = false")
    (folder / "etc").mkdir()
    (folder / "etc/shop, eu.toml").write_text("wow.ddl = 'none' # not settings.toml")
    (folder / "etc/shop, eu.prod.toml").write_text(queued(9))
    settings = load_settings("etc/shop, eu.toml", profiles="prod")
    assert (settings.follow, settings.ddl, settings.query.max_queued) == (True, "none", 9)


def test_an_empty_list_of_files_reads_none(folder):
    for name in ["settings.toml", ".secrets.toml", ".env"]:
        (folder / name).write_text("WOW_ not valid")
    assert load_settings([], environ={}) == WowProperties()


def test_a_missing_file_or_profile_that_was_asked_for_is_an_error():
    error = refusal(["gone.toml"], profiles=["prod"])
    assert {path for path, _ in faults(error)} == {"gone.toml", "gone.prod.toml"}


def test_other_tables_belong_to_the_application(folder):
    (folder / "settings.toml").write_text("dynaconf_include = ['x']\n[shop]\nname = '@format {broken'")
    assert load_settings() == WowProperties()


def test_overrides_that_forget_the_wow_table_are_refused():
    assert faults(refusal(overrides={"query": {"enabled": False}})) == [("query", "unknown-key")]


def test_a_bom_and_crlf_change_nothing(folder):
    (folder / "settings.toml").write_bytes(b"\xef\xbb\xbf[wow.query]\r\n\r\nmax-queued = 3\r\n")
    (folder / ".env").write_bytes(b"\xef\xbb\xbfWOW_DDL=none\r\n\r\n# why\r\nexport wow_follow = 'off'\r\n")
    settings = load_settings()
    assert (settings.query.max_queued, settings.ddl, settings.follow) == (3, "none", False)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("settings.toml", b"[wow]\npassword = hunter2\n", "line 2"),
        ("settings.toml", b"a = " + b"[" * 5000, "not valid TOML"),
        ("settings.toml", "[wow]".encode("utf-16"), "UTF-8"),
        (".env", b'OTHER "\n\n\nWOW_STORES_MAIN_PASSWORD="hunter2\n', "line 4"),
        (".env", b"WOW_DDL\n", "line 1"),
        (".env", b"A=1\nset WOW_STORES_MAIN_PASSWORD=hunter2\n", "line 2"),
        (".env", b'$env:WOW_STORES_MAIN_PASSWORD="hunter2"\n', "line 1"),
        (".env", b'OTHER="hunter2\nWOW_DDL=none\nLAST="x"\n', "line 1"),
    ],
    ids=["bare word", "deep", "utf-16", "open quote", "no value", "cmd", "powershell", "swallowed"],
)
def test_a_broken_file_is_named_without_its_content(folder, name, content, said):
    (folder / name).write_bytes(content)
    error = refusal()
    assert faults(error) == [(name, "unreadable-file")]
    assert said in str(error)
    assert "hunter2" not in str(error)


def test_comments_and_other_programs_lines_are_passed_over(folder):
    (folder / ".env").write_text(
        '# WOW_DDL=none\nset PATH=x\nKEY="a\nb"\nHINT=WOW_DDL\nWOW_FOLLOW=off # why\n'
    )
    assert load_settings().origins.keys() == {"wow.follow"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("settings.toml", r'wow.stores.main.url = "sqlite:///data\new.db"'),
        (".env", r'WOW_CATALOG_DIRECTORY="C:\team\reports"'),
    ],
)
def test_a_windows_path_whose_backslashes_became_escapes_is_refused(folder, name, content):
    (folder / name).write_text(content)
    assert "write each backslash twice" in str(refusal())
    (folder / name).write_text(content.replace("\\", "\\\\"))
    assert len(load_settings().origins) == 1


@pytest.mark.parametrize(
    "text", ["@format {env[HOME]}", "@read_file settings.toml", "@int 5", "1e5", "${HOME}"]
)
def test_a_value_is_never_run_or_converted_by_its_looks(folder, text):
    (folder / "settings.toml").write_text(f"wow.stores.a = {{url = 'memory://', password = '{text}'}}")
    (folder / ".env").write_text(f"WOW_STORES_B_URL=memory://\nWOW_STORES_B_PASSWORD={text}")
    stores = load_settings(environ={"WOW_STORES_C_URL": "memory://", "WOW_STORES_C_PASSWORD": text}).stores
    assert [store.password.reveal() for store in stores.values()] == [text] * 3


def test_parent_folders_hooks_and_dynaconf_variables_play_no_part(folder):
    (folder.parent / "settings.toml").write_text("wow.ddl = 'none'")
    (folder.parent / ".env").write_text("WOW_DDL=none")
    (folder / "settings.toml").write_text(queued(3))
    (folder / "settings.local.toml").write_text(queued(4))
    (folder / "dynaconf_hooks.py").write_text("raise SystemExit(1)")
    variables = {
        "ENVIRONMENTS_FOR_DYNACONF": "true",
        "LOAD_DOTENV_FOR_DYNACONF": "true",
        "SETTINGS_FILE_FOR_DYNACONF": "../settings.toml",
        "INCLUDES_FOR_DYNACONF": "../settings.toml",
        "DYNACONF_WOW__DDL": "none",
    }
    program = (
        "import os; from wowquery.settings import load_settings; s = load_settings();"
        "print(s.ddl, s.query.max_queued, 'WOW_DDL' in os.environ)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables, text=True)
    assert output.split() == ["auto", "3", "False"]


def test_an_applications_dynaconf_object_is_a_layer(folder, monkeypatch):
    (folder / "app.toml").write_text(
        "[wow]\nmodels = ['a']\naggregates.'shop.order'.tenant = 'x'\nddl = 'none'"
    )
    monkeypatch.setenv("SHOP_WOW__STORES__MAIN__URL", "memory://")
    own = Dynaconf(settings_files=[str(folder / "app.toml")], envvar_prefix="SHOP")
    settings = load_settings(own, environ={"WOW_DDL": "validate"})
    assert (settings.models, settings.ddl, list(settings.stores)) == (("a",), "validate", ["main"])
    assert settings.aggregates["shop.order"].tenant == "x"
    assert "Dynaconf" in settings.origins["wow.models"]


def test_an_applications_dynaconf_object_evaluates_its_own_values():
    wow = {"models": ["@format {this.region}.models"], "catalog": {"directory": "@format {this.region}"}}
    settings = load_settings(Dynaconf(region="eu", wow=wow))
    assert (settings.models, settings.catalog.directory) == (("eu.models",), Path("eu"))
    assert "DynaconfFormatError" in str(refusal(Dynaconf(wow=wow)))


def test_the_sample_file_holds_the_defaults(folder):
    sample = Path(__file__).parents[2] / "settings.toml"
    assert load_settings(sample).query == WowProperties().query
    lines = sample.read_text().splitlines()
    uncommented = [line[1:] if line[:1] == "#" and line[1:2].strip() else line for line in lines]
    (folder / "settings.toml").write_text("\n".join(uncommented))
    assert load_settings().stores["main"].scheme == "postgresql"
