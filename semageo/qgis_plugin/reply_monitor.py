"""Observing failed network requests, which a raster provider does not report: it draws them as transparent."""

from __future__ import annotations

import threading
from typing import Any

from qgis.core import QgsNetworkAccessManager, QgsNetworkReplyContent
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

FLUSH_TIMEOUT_S = 10
# Only the manager of the main thread, which imports this module, relays the replies of QGIS's tile download thread.
MAIN_MANAGER = QgsNetworkAccessManager.instance()


class ReplyMonitor(QObject):
    """A context manager for any thread. Its slots run on the main thread."""

    _flush_requested = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._statuses: set[int] = set()
        self._flushed = threading.Event()
        self.moveToThread(MAIN_MANAGER.thread())
        self._flush_requested.connect(self._confirm_flush)

    def __enter__(self) -> ReplyMonitor:
        MAIN_MANAGER.finished[QgsNetworkReplyContent].connect(self._record_reply)
        return self

    def __exit__(self, *_: object) -> None:
        MAIN_MANAGER.finished[QgsNetworkReplyContent].disconnect(self._record_reply)

    def _record_reply(self, reply: Any) -> None:
        if reply.error() != QNetworkReply.NetworkError.NoError:
            self._statuses.add(reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute) or 0)

    def _confirm_flush(self) -> None:
        self._flushed.set()

    def pop_failure_statuses(self) -> set[int]:
        """Return the HTTP statuses of the requests that failed since the last call. 0 stands for no response."""
        # This signal is queued behind the replies that have finished.
        self._flushed.clear()
        self._flush_requested.emit()
        self._flushed.wait(FLUSH_TIMEOUT_S)
        statuses, self._statuses = self._statuses, set()
        return statuses
