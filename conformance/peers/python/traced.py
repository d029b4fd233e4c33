"""Publishes or handles one message with the Python SDK's tracing, and prints the span."""

from __future__ import annotations

import argparse
import json

from babelqueue import BabelQueue, otel
from babelqueue.redis_transport import RedisTransport
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["publish", "process"])
    parser.add_argument("--url", required=True)
    parser.add_argument("--queue", required=True)
    parser.add_argument("--urn", required=True)
    parser.add_argument("--laravel", action="store_true", help="a layout that has no headers")
    args = parser.parse_args()

    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("peer")
    transport = RedisTransport(args.url, laravel_compat=args.laravel)
    app = BabelQueue(transport=transport, queue=args.queue)
    if args.command == "publish":
        otel.publish(tracer, app, args.urn, {})
    else:
        app.register(args.urn, otel.wrap_handler(tracer, lambda data, meta: None))
        app.consume(max_messages=1, timeout=1)
    (span,) = exporter.get_finished_spans()
    print(json.dumps(json.loads(span.to_json())))


if __name__ == "__main__":
    main()
