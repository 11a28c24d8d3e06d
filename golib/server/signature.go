package server

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"deltabox/golib/server/web"
)

var errUnsigned = web.Fail(http.StatusUnauthorized, "the request has neither the sandbox's token nor a valid signature")

// checkSignature admits an address from the SDKs' download_url or upload_url, which opens one path in one direction.
func checkSignature(r *http.Request, token string) error {
	query := r.URL.Query()
	operation := map[string]string{http.MethodGet: "read", http.MethodPost: "write"}[r.Method]
	signed, expiry := []string{query.Get("path"), operation, query.Get("username"), token}, query.Get("signature_expiration")
	if expiry != "" {
		signed = append(signed, expiry)
	}
	digest := sha256.Sum256([]byte(strings.Join(signed, ":")))
	if operation == "" || !isSecret(query.Get("signature"), "v1_"+base64.RawStdEncoding.EncodeToString(digest[:])) {
		return errUnsigned
	}
	if until, _ := strconv.ParseInt(expiry, 10, 64); expiry != "" && until < time.Now().Unix() {
		return web.Fail(http.StatusUnauthorized, "signature is already expired")
	}
	return nil
}
