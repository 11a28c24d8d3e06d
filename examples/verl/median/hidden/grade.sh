# Prints the reward. The submission runs in processes of its own, so by exiting or printing it only fails a case.
reward=1
check() { [ "$(timeout 60 python -S src/median.py $1)" = "$2" ] || reward=0; }
check "9 1 5" 5.0
check "8 2 6 4" 5.0
echo $reward
