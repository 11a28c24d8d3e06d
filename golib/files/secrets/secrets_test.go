package secrets

import "testing"

func TestWhatIsLeftOfAFileInEtc(t *testing.T) {
	for _, test := range []struct{ name, text, want string }{
		{"pip.conf", "[global]\r\nindex-url = https://me:p@ss@host/simple\r\n", "[global]\r\nindex-url = https://host/simple\r\n"},
		{"npmrc", "//host/:_authToken=abc\r\n_auth = abc\nalways-auth=true\n", "//host/:_authToken=\r\n_auth =\nalways-auth=true\n"},
		{"conda/.condarc", "channels: [https://host/t/ab-12/main]", "channels: [https://host/main]"},
		{"apt/apt.conf.d/proxy", `Acquire::http::Proxy "http://me:abc@host:3128/";`, `Acquire::http::Proxy "http://host:3128/";`},
		{"yum.repos.d/a.repo", "username=me\npassword=abc\ngpgkey=file:///key\n", "username=me\npassword=\ngpgkey=file:///key\n"},
		{"gitconfig", "\textraheader = Authorization: Bearer abc\n", "\textraheader =\n"},
		{"maven/settings.xml", "<password>abc</password>", "<password></password>"},
		{"environment", "LANG=C\nAWS_SECRET_ACCESS_KEY=\"abc\"\n", "LANG=C\nAWS_SECRET_ACCESS_KEY=\n"},
		{"profile.d/a.sh", "if [ \"${A_TOKEN:-}\" = \"$B_KEY\" ]; then\nexport A=1 A_TOKEN=abc\nfi", "if [ \"${A_TOKEN:-}\" = \"$B_KEY\" ]; then\nexport A=1 A_TOKEN=\nfi"},
		{"profile.d/a.csh", "setenv A_TOKEN abc", "setenv A_TOKEN"},
		{"nsswitch.conf", "passwd: files\n", "passwd: files\n"},
		{"any/tool.ini", "url = https://me:abc@host/", "url = https://host/"},
	} {
		if got, shown := FromEtc(test.name, []byte(test.text)); string(got) != test.want || !shown {
			t.Errorf("%s gave %q, %v", test.name, got, shown)
		}
	}
	for name, text := range map[string]string{
		"apt/auth.conf": "", "apt/auth.conf.d/a.conf": "", "netrc": "", "skel/.netrc": "", "a/b": "-----BEGIN RSA PRIVATE KEY-----\n",
	} {
		if _, shown := FromEtc(name, []byte(text)); shown {
			t.Errorf("%s is shown", name)
		}
	}
}
