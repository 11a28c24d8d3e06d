// Command deltabox-watch notes the changes in a directory, from inside a sandbox, until the server asks for them.
// Its arguments are the directory, and "true" if those under it count too.
//
// A question is a line with a verb and a token. "take" gives all the changes that were made before it, "wait" waits
// until there is one, and "check" gives none. The answer is a line that starts with the token. Each further field, after
// a tab, is a kind and a quoted name. The kind ERROR has a message, and is the answer once no change is left from before it.
package main

import (
	"bufio"
	"os"
	"strings"
)

func main() {
	t := watch(os.Args[1], os.Args[2] == "true")
	go t.follow()
	for questions := bufio.NewScanner(os.Stdin); questions.Scan(); {
		verb, token, _ := strings.Cut(questions.Text(), " ")
		if _, err := os.Stdout.WriteString(strings.Join(append([]string{token}, t.answer(verb)...), "\t") + "\n"); err != nil {
			os.Exit(1)
		}
	}
}
