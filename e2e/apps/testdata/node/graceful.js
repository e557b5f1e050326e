// server.js with the usual handler for its stop signal, and silent WebSockets that it closes with the code 4000.
// ABRUPT makes it exit at once instead.
const crypto = require("crypto");
const server = require("./server.js");

const sockets = [];
server.on("upgrade", (request, socket) => {
  // RFC 6455, section 4.2.2.
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = crypto.createHash("sha1").update(key).digest("base64");
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  sockets.push(socket.on("error", () => {}).resume());
});

if (!process.env.ABRUPT) {
  process.on("SIGTERM", () => {
    server.close();
    for (const socket of sockets) socket.end(Buffer.from([0x88, 2, 4000 >> 8, 4000 & 0xff]));
  });
}
