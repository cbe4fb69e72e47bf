"""All that a caller can ask for. The API, the console and a command with no server all go through it."""

from gclane.service.admin import AdminService
from gclane.service.lost import LostService
from gclane.service.report import ReportService
from gclane.service.repos import RepoService


class Service(RepoService, LostService, ReportService, AdminService):
    pass
