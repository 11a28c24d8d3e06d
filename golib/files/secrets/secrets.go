// Package secrets recognises credentials in the files of the host that a sandbox would otherwise be shown.
package secrets

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// MaxText is the size past which a file is not taken for configuration or a key.
const MaxText = 1 << 20

var secretNames = []string{
	".env", ".envrc", ".netrc", "netrc", ".pypirc", ".npmrc", ".condarc", ".pgpass", ".git-credentials", ".htpasswd",
	".ssh", ".aws", ".gnupg", ".kube", ".docker", ".git", "pip.conf", "postactivate",
	"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "credentials", "credentials.json", "token.txt", "token.json",
	"secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "secrets.txt", "secret.txt",
}

// IsNamedSo reports a name under which people keep credentials. What a package installed may have such a name too.
func IsNamedSo(name string) bool {
	return slices.Contains(secretNames, name) || strings.HasPrefix(name, ".env.") || strings.HasSuffix(name, ".env")
}

// MayBeKey reports a name that keys have, and certificates too.
func MayBeKey(name string) bool {
	return slices.Contains([]string{".pem", ".key", ".p12", ".pfx"}, path.Ext(name))
}

var privateKey = regexp.MustCompile(`(?m)^-----BEGIN [A-Z ]*PRIVATE KEY`)

// HasKey reports a private key in PEM.
func HasKey(text []byte) bool {
	return bytes.Contains(text, []byte("PRIVATE KEY")) && privateKey.Match(text)
}

// These are relative to /etc. The first hold nothing but credentials, and the second may have some among their settings.
var (
	credentialFiles = []string{
		"apt/auth.conf*", "apt/auth.conf.d/**", "**/{.,}netrc", "**/{.,}pypirc", "**/{.,}git-credentials", "**/.env{,.*}",
		"**/auth.{json,toml}", "**/credentials{,.json,.toml}", "docker/{config,key}.json", "zypp/credentials.d/**", "{dnf,yum}/vars/*{token,pass,key}*",
	}
	settingsFiles = []string{
		"**/pip.conf", "**/uv.toml", "**/{.,}{npm,yarn,gem,conda,mamba,wget,curl}rc{,.yml,.d/**}", "gitconfig",
		"apt/apt.conf{,.d/**}", "apt/sources.list{,.d/**}", "yum.repos.d/**", "yum.conf", "dnf/dnf.conf", "maven/settings.xml",
		"environment{,.d/**}", "profile{,.d/**}", "bash.bashrc", "bashrc", "default/**", "sysconfig/**", "systemd/**/*.{conf,service}",
	}
)

// SystemSettings are where package managers look for their settings outside /etc.
var SystemSettings = []string{"/usr/pip.conf", "/usr/local/pip.conf", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "/usr/local/etc/pip.conf"}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
}

var (
	// login is the user and password of a URL, and channelToken is where conda puts its own.
	login        = regexp.MustCompile(`(?i)(\b(?:https?|ftps?|socks\w*|s3)://)[^\s/"'<>]+@`)
	channelToken = regexp.MustCompile(`(https?://[^\s/]+)/t/[\w-]+/`)
	// setting gives a value to a name such as _authToken, PIP_PASSWORD or OPENAI_API_KEY. $NAME only reads one.
	setting = regexp.MustCompile(`(?im)((?:^|[^\w${])\w*` + secretWord + `["']?[ \t]*[=:>]|\b(?:setenv|set +-\w+) +\w*` + secretWord + `\b)[^\r\n<]*`)
)

const secretWord = `(?:token|secret|passw(?:or)?d|_pass|credentials?|_auth|authident|authorization|extraheader|` +
	`(?:api|access|secret|private|_)[_-]?key)(?:_[a-z]+)?`

// secretStems has a part of each secretWord. It spares most lines the pattern, which reads only 2 MB a second.
var secretStems = []string{"token", "secret", "pass", "credential", "auth", "extraheader", "key"}

// FromSettings gives a tool's settings, or a shell's, with their credentials empty.
func FromSettings(text []byte) []byte {
	clean := make([]byte, 0, len(text))
	for line := range bytes.Lines(fromURLs(text)) {
		lower := bytes.ToLower(line)
		if slices.ContainsFunc(secretStems, func(stem string) bool { return bytes.Contains(lower, []byte(stem)) }) {
			line = setting.ReplaceAll(line, []byte("$1"))
		}
		clean = append(clean, line...)
	}
	return clean
}

func fromURLs(text []byte) []byte {
	if bytes.Contains(text, []byte("://")) && (bytes.Contains(text, []byte("@")) || bytes.Contains(text, []byte("/t/"))) {
		return channelToken.ReplaceAll(login.ReplaceAll(text, []byte("$1")), []byte("$1/"))
	}
	return text
}

// FromEtc gives what a sandbox may see of a file, by its path under /etc. shown is false if that is nothing.
func FromEtc(name string, text []byte) (_ []byte, shown bool) {
	switch {
	case matches(credentialFiles, name) || HasKey(text):
		return nil, false
	case bytes.IndexByte(text, 0) >= 0:
		return text, true
	case matches(settingsFiles, name):
		return FromSettings(text), true
	default:
		return fromURLs(text), true
	}
}
