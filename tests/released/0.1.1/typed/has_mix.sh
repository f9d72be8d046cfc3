#!/bin/sh
grep -q mix "$1"
