package main

import (
	"context"
	"encoding/json"
	"fmt"

	"deltabox/golib/api"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/source"
	"deltabox/golib/proxy"
)

// refer takes api.ReferenceOptions in JSON.
func (s *job) refer(ctx context.Context, given string) (found api.Referenced, _ error) {
	var options api.ReferenceOptions
	if err := json.Unmarshal([]byte(given), &options); err != nil {
		return found, err
	}
	name, err := source.ParseReference(options.Reference)
	if err != nil {
		return found, err
	}
	found.Registry = name.Registry().Host
	known, err := recallCall.Call(s.writer, name.Key)
	if err != nil {
		return found, err
	}
	if known.ID != "" {
		if has, err := hasCall.Call(s.writer, known.ID); err != nil {
			return found, err
		} else if has {
			found.ID = known.ID
		}
	}
	if found.ID != "" && (known.IsTag || !options.Renew) {
		return found, nil
	}
	network, err := proxy.New(options.Network, nil)
	if err != nil || !network.Admits(ctx, name.Registry()) {
		return found, err
	}
	name.Transport = network.Transport(source.Impatient) // a registry can send its clients anywhere
	if found.ID, err = s.fetch(name, catalog.Name{Key: name.Key, Source: name.Text}); err != nil {
		return found, fmt.Errorf("image %s: %w", name.Text, err)
	}
	return found, nil
}
