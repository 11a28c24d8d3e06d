# Prints the reward. `submission` runs a command in another fork, which has the model's files and no /grader.
# The answers are compared here, so whatever that command does, it can only get a case right or wrong.
reward=1
while read -r expected numbers; do
    [ "$(submission -t 60 python -S src/median.py $numbers)" = "$expected" ] || reward=0
done < /grader/cases.txt
echo $reward
