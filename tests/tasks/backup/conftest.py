import pytest


@pytest.fixture(autouse=True)
def backups_are_on(site):
    site.env["GCLANE_BACKUP_DIR"] = str(site.home / "backup")
    site.constants["gclane.maintenance.backup.trees.FRESH_SECONDS"] = (
        0  # so that what is unchanged is skipped
    )
