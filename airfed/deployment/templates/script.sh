#!/bin/sh
{% for line in comment %}# {{ line }}
{% endfor -%}
set -eu
{% for name, value in environment.items() %}export {{ name }}={{ value }}
{% endfor -%}
case $0 in /*) script=$0 ;; *) script=$PWD/$0 ;; esac
exec airfed {{ command }} "${script%/*}" "$@"
