prepare() {
    mkdir project
    cd project
    printf '%s\n' 'sum: $(patsubst %.c,%.o,$(wildcard *.c)); $(CC) -o $@ $^' 'main.o part0.o: round.h' >Makefile
    for ((part = 0; part <= SIZE; part++)); do
        echo "#include \"round.h\"
              extern int sum;
              __attribute__((constructor)) static void add(void) { sum += ROUND * $((part + 1)); }" >part$part.c
    done
    echo '#include <stdio.h>
          #include "round.h"
          int sum;
          int main(void) { printf("%d %d\n", ROUND, sum); }' >main.c
}

# Which files make compiles is part of the output, and shows in the sum too.
round() {
    echo "#define ROUND $n" >project/round.h
    touch "project/part$((n % SIZE + 1)).c"
    make --no-print-directory -C project -j2 | sort
    project/sum
    make --no-print-directory -C project
    make --no-print-directory -C project --question
}
