#!/bin/sh
# Prints the first folder that has CUDA's and CUPTI's headers, and CUPTI's own folder where the toolkit keeps one.
# NVIDIA's wheels serve when there is no toolkit: those in the project's environment, or those that pip installs to build.
wheels=$(python3 -c 'import nvidia.cu13 as package; print(package.__path__[0])' 2>/dev/null)
for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda "$1"/.venv/lib/python3*/site-packages/nvidia/cu13 "$wheels"; do
  if [ -z "$root" ] || [ ! -f "$root/include/crt/host_defines.h" ]; then continue; fi
  for cupti in "$root/include" "$root/extras/CUPTI/include"; do
    if [ -f "$cupti/cupti.h" ]; then
      printf '%s\n' "$root/include" "$cupti"
      exit 0
    fi
  done
done
exit 1
