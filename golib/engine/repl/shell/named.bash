# What a named shell has beyond the first: variables that come with a command.
__deltabox_hidden=

# Takes `lasting` or `passing`, a name and a value.
__deltabox_export() {
	if [[ $2 == [0-9]* || $2 == *[!A-Za-z0-9_]* ]]; then
		\builtin echo "deltabox: bash cannot have a variable named $2"
		\builtin return
	elif [[ $1 == passing && ${!2+set} ]]; then
		\builtin printf -v __deltabox_hidden '%s=%q\n%s' "$2" "${!2}" "$__deltabox_hidden"
	elif [[ $1 == passing ]]; then
		\builtin printf -v __deltabox_hidden '\\builtin unset -v %s\n%s' "$2" "$__deltabox_hidden"
	fi
	\builtin export "$2=$3" 2>&1
} >&52

# This comes before the next command, where no interrupt can skip it.
__deltabox_unhide() {
	\builtin eval "$__deltabox_hidden"
	__deltabox_hidden=
}
