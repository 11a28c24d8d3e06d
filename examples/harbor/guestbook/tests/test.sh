#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/8080
echo >&3
read -r page <&3
echo "$page"
if [[ $page == *" has Ada" && $(cat /app/answer.txt) == "$page" ]]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
