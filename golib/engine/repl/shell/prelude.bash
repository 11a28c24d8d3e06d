# Read by an interactive bash, the only kind that survives SIGINT and expansion errors. Its own standard
# error, with the prompts, is /dev/null. Descriptor 51 takes messages, and 52 the commands' standard error.
unset HISTFILE MAILCHECK

# Inside a sourced file bash keeps quiet about jobs, and unlike in a function, `declare` is global.
__deltabox_runner='\builtin eval -- "$__deltabox_command" 53<&-'

__deltabox_begin() {
	\builtin local -
	\builtin set +f
	__deltabox_command=$2 __deltabox_failure=
	\builtin echo started "$1" /proc/[0-9]* >&51
}

__deltabox_end() {
	\builtin echo ended "$1" "${__deltabox_failure:-$?}" >&51
	\builtin set +e
	\builtin unset PROMPT_COMMAND TMOUT
}

# Bash forgets a SIGINT that comes while it waits for a child, unless the child dies of it. A trap runs after
# the wait. Descriptor 51 is closed while a command runs, so a late signal does nothing.
trap '{ [[ -e /proc/self/fd/51 ]] || \builtin kill -INT $$; } 2>/dev/null' 62

# Under `set -e` a failure would end the shell. Let it end the command instead, as Ctrl-C would.
set -E
trap '{
	__deltabox_status=$?
	if [[ $- == *e* && $BASHPID == "$$" ]]; then
		__deltabox_failure=$__deltabox_status
		\builtin set +e
		\builtin kill -INT $$
	fi
} 2>/dev/null' ERR
