package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
)

// redisClient keeps its connection until that fails, as a pool does.
type redisClient struct {
	address string
	conn    net.Conn
}

func (c *redisClient) ping(ctx context.Context) (err error) {
	if c.conn == nil {
		if c.conn, err = new(net.Dialer).DialContext(ctx, "tcp", c.address); err != nil {
			return err
		}
	}
	deadline, _ := ctx.Deadline()
	_ = c.conn.SetDeadline(deadline)
	// A failed write shows as a failed read.
	fmt.Fprint(c.conn, "PING\r\n")
	answer, err := bufio.NewReader(c.conn).ReadString('\n')
	if err == nil && answer != "+PONG\r\n" {
		err = fmt.Errorf("got %q", answer)
	}
	if err != nil {
		c.close()
	}
	return err
}

func (c *redisClient) close() {
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.conn = nil
}
