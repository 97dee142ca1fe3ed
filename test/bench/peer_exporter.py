"""Runs nvitop-exporter with an interval and a port. Its own command refuses intervals under 250 ms."""

import sys

from nvitop import Device
from nvitop_exporter import PrometheusExporter
from prometheus_client import start_http_server

start_http_server(int(sys.argv[2]), addr="127.0.0.1")
PrometheusExporter(Device.all(), hostname="bench", interval=float(sys.argv[1])).collect()
