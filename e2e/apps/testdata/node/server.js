// A server that knows nothing of shutdowns. It records each POST in the file "record".
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");

const serve = (request, response) => {
  const seconds = new URL(request.url, "http://app").searchParams.get("seconds");
  let body = "";
  request.on("data", (chunk) => (body += chunk));
  request.on("end", () => {
    if (request.method === "POST") fs.appendFileSync("record", body + "\n");
    setTimeout(() => response.end(body), seconds * 1000);
  });
};

// PEM names a file with a key and its certificate.
const pem = process.env.PEM && fs.readFileSync(process.env.PEM);
const server = pem ? https.createServer({ key: pem, cert: pem }, serve) : http.createServer(serve);
server.listen(process.env.PORT, process.env.BIND ?? "127.0.0.1");
module.exports = server;
