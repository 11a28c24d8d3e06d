test "$(ssh -i /app/key -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no guest@127.0.0.1 'echo $(id -un) $PWD')" = "guest /home/guest"
