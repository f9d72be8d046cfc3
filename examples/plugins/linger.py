#!/usr/bin/env python3
"""Marks the buffers that live long, for a later tool to put in slower memory."""
# lowtide-plugin: {"analyses": ["liveness"], "options": {"steps": 5}}

import argparse
import json
import sys

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
least = parser.parse_args().steps

request = json.load(sys.stdin)
graph = request["graph"]
for buffer in request["analyses"]["liveness"]:
    steps = buffer["last"] - buffer["first"] + 1
    if steps >= least and not buffer["is_workspace"]:
        print(f"{buffer['name']}: holds {buffer['bytes']} bytes for {steps} steps", file=sys.stderr)
        graph.setdefault("value_metadata", {}).setdefault(buffer["name"], {})["memory"] = "slow"
json.dump(graph, sys.stdout)
