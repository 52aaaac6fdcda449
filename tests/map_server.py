"""A loopback XYZ and WMS server that renders one raster, with fault injection."""

import base64
import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import rasterio
from PIL import Image
from rasterio.transform import from_bounds
from rasterio.vrt import WarpedVRT

MERCATOR_HALF_SIDE_M = 20037508.342789244
TILE_SIZE_PX = 256
CAPABILITIES = """<?xml version="1.0"?>
<WMT_MS_Capabilities version="1.1.1" xmlns:xlink="http://www.w3.org/1999/xlink">
<Service><Name>OGC:WMS</Name><Title>Test</Title></Service>
<Capability><Request><GetMap><Format>image/png</Format>
<DCPType><HTTP><Get><OnlineResource xlink:href="{url}"/></Get></HTTP></DCPType></GetMap></Request>
<Layer><Name>ortho</Name><Title>Ortho</Title><SRS>EPSG:4326</SRS><SRS>EPSG:32633</SRS>
<LatLonBoundingBox minx="12" miny="40" maxx="18" maxy="50"/></Layer></Capability></WMT_MS_Capabilities>"""


class MapServer(ThreadingHTTPServer):
    def __init__(self, raster_path):
        super().__init__(("127.0.0.1", 0), Handler)
        self.raster_path = raster_path
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.credentials = None
        """`user:password`, if image requests require it."""
        self.get_status = lambda zoom, bounds: 200
        """Returns the status of an image request. `zoom` is None for WMS."""
        self.requests = []
        """The zoom level and the bounds of each image request."""

    def render_png(self, crs, bounds, width, height):
        grid = {"crs": crs, "transform": from_bounds(*bounds, width, height), "width": width, "height": height}
        with rasterio.open(self.raster_path) as raster, WarpedVRT(raster, add_alpha=True, **grid) as warped:
            pixels = warped.read()
        buffer = io.BytesIO()
        Image.fromarray(np.dstack(list(pixels))).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {key.upper(): value for key, value in parse_qsl(url.query)}
        if query.get("REQUEST") == "GetCapabilities":
            return self.send_content("text/xml", CAPABILITIES.format(url=f"{self.server.url}/wms?").encode())
        if url.path == "/wms":
            zoom, crs, bounds = None, query["SRS"], tuple(map(float, query["BBOX"].split(",")))
            size = int(query["WIDTH"]), int(query["HEIGHT"])
        else:
            zoom, column, row = map(int, url.path.removesuffix(".png").split("/")[-3:])
            side = 2 * MERCATOR_HALF_SIDE_M / 2**zoom
            left, top = column * side - MERCATOR_HALF_SIDE_M, MERCATOR_HALF_SIDE_M - row * side
            crs, bounds, size = "EPSG:3857", (left, top - side, left + side, top), (TILE_SIZE_PX, TILE_SIZE_PX)
        self.server.requests.append((zoom, bounds))
        credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        status = self.server.get_status(zoom, bounds) if self.server.credentials in (None, credentials) else 403
        if status != 200:
            return self.send_error(status)
        self.send_content("image/png", self.server.render_png(crs, bounds, *size))

    def send_content(self, content_type, content):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serve_map(raster_path):
    with MapServer(raster_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
