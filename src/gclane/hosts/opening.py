"""Opening a repository together with the Git config of its host."""

from functools import partial

from gclane.hosts.gitea.home import gitea_configs
from gclane.repo.repository import open_with

open_repository = partial(open_with, gitea_configs)
