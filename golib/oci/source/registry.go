package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// patience is how long a registry may stay silent.
const patience = time.Minute

var manifestTypes = strings.Join([]string{
	string(types.OCIImageIndex), string(types.OCIManifestSchema1), string(types.DockerManifestList), string(types.DockerManifestSchema2),
}, ",")

// registry is one repository in one.
type registry struct {
	repository name.Repository
	client     *http.Client
	waiting    persistent
	anonymous  bool
	// hint is added where the image may not exist.
	hint string
}

func openRegistry(given Name) (*Image, error) {
	r := &registry{repository: given.reference.Context()}
	if given.ambiguous {
		r.hint = ", and there is no file of that name here"
	}
	if err := r.connect(given.Transport); err != nil {
		return nil, err
	}
	var data []byte
	var err error
	if digest, pinned := given.reference.(name.Digest); pinned {
		var wanted v1.Hash
		if wanted, err = v1.NewHash(digest.DigestStr()); err != nil {
			return nil, notSHA256(err)
		}
		data, err = readVerified(r.manifest, wanted)
	} else {
		data, err = readDocument(r.manifest, given.reference.Identifier())
	}
	if err != nil {
		return nil, err
	}
	return openManifest(r, data)
}

func (r *registry) connect(base http.RoundTripper) error {
	credentials, err := authn.DefaultKeychain.Resolve(r.repository)
	if err != nil {
		return invalid("read Docker's credentials for %s: %v", r.repository.RegistryStr(), err)
	}
	r.anonymous = credentials == authn.Anonymous
	if base == nil {
		own := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: patience / 2}).DialContext, DisableCompression: true}
		Impatient(own)
		base = own
	}
	r.waiting.RoundTripper = transport.NewRetry(base, transport.WithRetryStatusCodes(http.StatusRequestTimeout, http.StatusInternalServerError))
	authorized, err := transport.NewWithContext(context.Background(), r.repository.Registry, credentials,
		transport.NewUserAgent(&r.waiting, "deltabox"), []string{r.repository.Scope(transport.PullScope)})
	if err != nil {
		return r.explain(err)
	}
	r.client = &http.Client{Transport: authorized}
	return nil
}

func (r *registry) manifest(tagOrDigest string) (io.ReadCloser, error) {
	return r.download("manifests/"+tagOrDigest, manifestTypes)
}

func (r *registry) blob(digest string) (io.ReadCloser, error) {
	return r.download("blobs/"+digest, "*/*")
}

func (r *registry) explain(err error) error {
	host := r.repository.RegistryStr()
	var answer *transport.Error
	if !errors.As(err, &answer) {
		errno := fault.From(err).Errno
		if os.IsTimeout(err) {
			errno = unix.ETIMEDOUT
		}
		return failure(errno, "cannot get it from %s: %v", host, err)
	}
	when := "later"
	if asked := time.Duration(r.waiting.tooLong.Load()); asked > 0 {
		when = "in " + asked.Round(time.Second).String()
	}
	switch answer.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		if r.anonymous {
			return failure(unix.EACCES, "%s denied access: the image does not exist or needs credentials (`docker login`)%s", host, r.hint)
		}
		return failure(unix.EACCES, "%s denied access with your credentials: they are wrong, or the image does not exist%s", host, r.hint)
	case http.StatusNotFound:
		return failure(unix.ENOENT, "%s does not have it%s (%v)", host, r.hint, answer)
	case http.StatusTooManyRequests:
		return fault.New(fault.LimitExceeded, "%s limits the rate of pulls: try again %s, or log in (%v)", host, when, answer)
	case http.StatusServiceUnavailable:
		return failure(0, "%s is unavailable: try again %s (%v)", host, when, answer)
	default:
		return failure(0, "%s failed: %v", host, answer)
	}
}

// download is a response that goes on where a broken connection left it.
type download struct {
	registry    *registry
	url, accept string
	body        io.ReadCloser
	offset      int64
	stalled     backoff // since the last byte
}

func (r *registry) download(path, accept string) (io.ReadCloser, error) {
	url := fmt.Sprintf("%s://%s/v2/%s/%s", r.repository.Scheme(), r.repository.RegistryStr(), r.repository.RepositoryStr(), path)
	d := &download{registry: r, url: url, accept: accept}
	if err := d.request(); err != nil {
		return nil, r.explain(err)
	}
	return d, nil
}

func (d *download) request() error {
	request, err := http.NewRequest(http.MethodGet, d.url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", d.accept)
	if d.offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
	}
	response, err := d.registry.client.Do(request)
	if err != nil {
		return err
	}
	err = transport.CheckError(response, http.StatusOK, http.StatusPartialContent)
	if err == nil && response.StatusCode == http.StatusOK {
		_, err = io.CopyN(io.Discard, response.Body, d.offset)
	}
	if err != nil {
		response.Body.Close()
		return err
	}
	d.body = response.Body
	return nil
}

func (d *download) Read(into []byte) (int, error) {
	for {
		n, err := d.body.Read(into)
		if d.offset += int64(n); n > 0 {
			d.stalled = backoff{}
			return n, nil // a body repeats its error
		}
		if err == nil || errors.Is(err, io.EOF) {
			return 0, err
		}
		d.body.Close()
		if err := d.resume(err); err != nil {
			return 0, d.registry.explain(err)
		}
	}
}

// resume also outlasts a server that is out of reach. One that has answered with an error has had its time.
func (d *download) resume(err error) error {
	for err != nil && !errors.As(err, new(*transport.Error)) {
		pause, worthTrying := d.stalled.next()
		if !worthTrying {
			break
		}
		time.Sleep(pause)
		err = d.request()
	}
	return err
}

func (d *download) Close() error { return d.body.Close() }

// impatient is a connection that gives up on silence.
type impatient struct{ net.Conn }

// Impatient gives a transport such connections.
func Impatient(t *http.Transport) {
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		connection, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatient{connection}, nil
	}
}

func (c impatient) Read(into []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(patience))
	return c.Conn.Read(into)
}

// Write extends the read that has been waiting while the connection was idle.
func (c impatient) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(patience))
	return c.Conn.Write(data)
}
