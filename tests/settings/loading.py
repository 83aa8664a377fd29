import pytest

from wowquery.errors import SettingsError
from wowquery.settings import load_settings


def overridden(**wow):
    return load_settings(overrides={"wow": wow})


def refusal(*files, **keywords):
    with pytest.raises(SettingsError) as caught:
        load_settings(*files, **keywords)
    return caught.value


def faults(error):
    return [(violation.path, violation.code) for violation in error.violations]
