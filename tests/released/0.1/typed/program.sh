#!/bin/sh
# lowtide-plugin: {"about": "swaps an op", "before": "dce", "options": {"to": "Abs"}}
sed "s/\"op\": \"Relu\"/\"op\": \"${1#--to=}\"/"
