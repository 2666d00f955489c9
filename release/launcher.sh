#!/bin/sh
# krew links to this file from its own bin folder. No variable is exported, so what the plugin starts sees the user's.
gpu_debug_file=$0
case $gpu_debug_file in */*) ;; *) gpu_debug_file=./$gpu_debug_file ;; esac
while [ -L "$gpu_debug_file" ]; do
    gpu_debug_link=$(command -p readlink "$gpu_debug_file" 2>/dev/null || readlink "$gpu_debug_file") || exit
    case $gpu_debug_link in
        /*) gpu_debug_file=$gpu_debug_link ;;
        *) gpu_debug_file=${gpu_debug_file%/*}/$gpu_debug_link ;;
    esac
done
exec "${gpu_debug_file%/*}/python/bin/python3" -m kubectl_gpudebug "$@"
