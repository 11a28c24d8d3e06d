#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/8080
echo Ada >&3
cat <&3 >>answer.txt
