"""What a page or a tracker is shown of a run's settings."""

from playfleet.settings.credentials import for_sharing
from playfleet.settings.schema import RunSettings


def test_secret_arguments_of_the_game_are_hidden_and_the_run_keeps_them():
    given = ["--password=a", "-api-key", "b", "auth_token=c", "num_keys=3", "tokens=4", "--secret"]
    settings = RunSettings.model_validate({"env_settings": {"env_args": given}})
    hidden = ["--password=HIDDEN", "-api-key", "HIDDEN", "auth_token=HIDDEN"]
    assert for_sharing(settings).env_settings.env_args == hidden + given[4:]
    assert settings.env_settings.env_args == given
