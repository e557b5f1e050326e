// server.js with the usual handler for its stop signal.
const server = require("./server.js");
process.on("SIGTERM", () => server.close());
