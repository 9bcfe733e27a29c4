"""Where messages and errors go."""

import sys
import time

from trivet.tensorrt import _enums
from trivet.tensorrt._objects import Implemented, Lent, Owned, Scoped, Sealed

__all__ = ["IErrorRecorder", "ILogger", "Logger"]


class ILogger(Implemented, Scoped):
    _ADAPTER = "Logger"
    _trivet_last_error = ""

    Severity = _enums.Severity
    INTERNAL_ERROR = Severity.INTERNAL_ERROR
    ERROR = Severity.ERROR
    WARNING = Severity.WARNING
    INFO = Severity.INFO
    VERBOSE = Severity.VERBOSE

    def log(self, severity: _enums.Severity, msg: str) -> None:
        raise self._undefined("log")

    def _trivet_log(self, severity: int, message: str) -> None:
        # A message may quote a name that is not UTF-8, and must still be printable.
        message = message.encode(errors="surrogateescape").decode(errors="backslashreplace")
        if severity <= int(ILogger.ERROR):
            self._trivet_last_error = message
        self.log(_enums.Severity(severity), message)


class Logger(ILogger):
    """Prints the messages that are at least as severe as `min_severity`."""

    min_severity = ILogger.WARNING

    def __init__(self, min_severity: _enums.Severity = ILogger.WARNING) -> None:
        self.min_severity = _enums.Severity(min_severity)

    def log(self, severity: _enums.Severity, msg: str) -> None:
        if int(severity) <= int(self.min_severity) and sys.stdout is not None:
            line = f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}\n"
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(line.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


class IErrorRecorder(Implemented):
    """Takes an object's errors in place of its logger. Trivet calls only `report_error`."""

    _ADAPTER = "ErrorRecorder"
    MAX_DESC_LENGTH = 127

    def report_error(self, val: _enums.ErrorCodeTRT, desc: str) -> bool:
        raise self._undefined("report_error")

    def num_errors(self) -> int:
        raise NotImplementedError

    def get_error_code(self, index: int) -> _enums.ErrorCodeTRT:
        raise NotImplementedError

    def get_error_desc(self, index: int) -> str:
        raise NotImplementedError

    def has_overflowed(self) -> bool:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    def _trivet_report_error(self, code: int, description: str) -> bool:
        return bool(self.report_error(_enums.ErrorCodeTRT(code), description))


class Reporting(Owned, Sealed):
    """An object that can be given an error recorder."""

    error_recorder = Lent("setErrorRecorder", IErrorRecorder)
