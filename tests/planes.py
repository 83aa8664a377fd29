"""Settings and planes that read no file and no variable."""

from wowquery import QueryPlane, load_settings


def settings_with(**wow):
    return load_settings([], environ={}, overrides={"wow": wow})


def plane_for(models, **wow):
    return QueryPlane(models, settings=settings_with(**wow))
