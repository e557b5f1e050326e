package testproc

import (
	"io"
	"net"
	"net/http"
	"time"
)

// Fetch makes one request on a connection of its own, so it is never retried. A header is a name and a value.
// A failure is status 0, with the error as its body.
func Fetch(method, address, target string, header ...string) (status int, body string) {
	request, err := http.NewRequest(method, "http://"+address+target, nil)
	if err != nil {
		return 0, err.Error()
	}
	if len(header) == 2 {
		request.Header.Set(header[0], header[1])
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Timeout}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// Accepts reports whether something listens on a TCP address.
func Accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
