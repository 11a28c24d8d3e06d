package api

import "time"

// Images are a store's.
//
//c:db_result
type Images struct {
	Images       []Image
	ImageConfigs []ImageConfig // one for each of the images
	Healthchecks []Healthcheck // likewise
}

// Image is a container image that is unpacked in a store.
//
//c:db_image
type Image struct {
	ID         string    // 64 hexadecimal digits, the same on every machine
	Source     string    // the reference or absolute path that it was first unpacked from
	Names      []string  // the references and paths that gave it when they were last read
	Bytes      int64     // on disk
	Created    time.Time // when it was unpacked, since the Unix epoch
	Env        []string  // "NAME=value"
	WorkingDir string    `c:",optional"`
	User       string    `c:",optional"`
}

// ImageConfig is how an image is meant to be started: db_start's args are the entrypoint, and then the cmd or others.
//
//c:db_image_config
type ImageConfig struct {
	Entrypoint []string
	Cmd        []string
	Ports      []string // those that it exposes, such as "80/tcp"
}

// Healthcheck is an image's HEALTHCHECK. Zero stands for Docker's default.
//
//c:db_healthcheck
type Healthcheck struct {
	Test        []string // "CMD", "CMD-SHELL" or "NONE", and then the command. It is empty if the image has none
	Interval    time.Duration
	Timeout     time.Duration
	StartPeriod time.Duration
	Retries     int
}

// BuildOptions say how an image is made from a Dockerfile.
//
//c:db_build_options input sized
type BuildOptions struct {
	Context    string   // a host directory
	Dockerfile string   // relative to the context; default: "Dockerfile"
	Network    []string // as a sandbox's, for the steps that run
	Routes     []Route
	Args       []string // "NAME=value", for ARG
	Target     string   // the stage to build; default: the last
	Tag        string   // a reference, such as "app:1", that then leads to the image
	NoCache    bool     // perform every step again
	Stream     bool     // db_call_poll gives the commands' output in `out`, and the build's own lines in `err`
}
