// node catalogue.js PORT: holds a catalogue in memory, and the number of the last step.
const items = Array.from({ length: 200_000 }, (_, n) => ({ name: `item ${n}`, price: n % 100 }));
let step;

require("http")
  .createServer(({ url }, response) => {
    if (url === "/digest") return response.end(`${items.reduce((sum, item) => sum + item.price, 0)}`);
    if (url !== "/mark") step = url.slice(1);
    response.end(step);
  })
  .listen(process.argv[2], "127.0.0.1");
