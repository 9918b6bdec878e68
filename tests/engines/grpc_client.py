"""Calls an echoing server with whichever grpcio runs it. It also runs on Python 3.6."""

import os
import sys

import grpc

channel = grpc.insecure_channel("localhost:" + sys.argv[1], [("grpc.enable_http_proxy", 0)])
call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")
# Around each of HTTP/2's frame and window sizes, and up to the 4 MiB that a client takes.
sizes = [0, 1, 16379, 16380, 65530, 65531, 2**20, 2**22] + [300] * 1000 + [2**21] * 5
for size in sizes:
    request = os.urandom(size)
    assert call(request, timeout=60) == request, size
print(len(sizes))
