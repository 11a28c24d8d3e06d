package proxy

import (
	"cmp"
	"crypto/x509"
	"os"
	"path/filepath"

	"deltabox/golib/sys/hostenv"
)

// trustedRoots gives nil, which is crypto/x509's own choice, unless the host has changed the variables that steer that
// since the library was loaded: crypto/x509 sees only their old values.
func trustedRoots() *x509.CertPool {
	file, directories := hostenv.Get("SSL_CERT_FILE"), hostenv.Get("SSL_CERT_DIR")
	if file == os.Getenv("SSL_CERT_FILE") && directories == os.Getenv("SSL_CERT_DIR") { //nolint:forbidigo // the old values
		return nil
	}
	paths := []string{file}
	for _, directory := range filepath.SplitList(cmp.Or(directories, "/etc/ssl/certs:/etc/pki/tls/certs")) {
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	roots := x509.NewCertPool()
	for _, path := range paths {
		certificates, _ := os.ReadFile(path)
		roots.AppendCertsFromPEM(certificates)
	}
	return roots
}
