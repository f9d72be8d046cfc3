#!/usr/bin/env python3
"""Removes the debugging nodes that hand their first operand on unchanged."""
# lowtide-plugin: {"about": "removes debugging nodes", "before": "dce", "options": {"prefix": "debug."}}

import argparse
import json
import sys

parser = argparse.ArgumentParser()
parser.add_argument("--prefix", required=True)
prefix = parser.parse_args().prefix

graph = json.load(sys.stdin)
for node in graph["nodes"]:
    if node["op"].startswith(prefix) and len(node["out"]) == 1:
        print(f"{node['out'][0]}: {node['op']} is now a plain copy", file=sys.stderr)
        copy = {"op": "Identity", "in": node["in"][:1], "out": node["out"]}
        node.clear()
        node.update(copy)
json.dump(graph, sys.stdout)
