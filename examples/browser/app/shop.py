"""A checkout in two forms, on SQLite. Neither can be undone: an order takes one coupon and one kind of delivery."""

import sqlite3
from html import escape
from socketserver import ThreadingMixIn
from urllib.parse import parse_qsl
from wsgiref.simple_server import WSGIServer, make_server

PRICE = 100
COUPONS = {"TENTH": 10, "FREEPOST": 0, "FIVER": 5}
DELIVERIES = {"courier": 25, "post": 15}

database = sqlite3.connect("shop.db", isolation_level=None, check_same_thread=False)
database.executescript("pragma journal_mode = wal; create table orders (name, coupon, delivery, total)")


def submit(form: dict[str, str]) -> None:
    if "coupon" in form:
        total = PRICE - COUPONS[form["coupon"]]
        database.execute("insert into orders values (?, ?, null, ?)", (form["name"], form["coupon"], total))
    elif "delivery" in form:
        fee = "iif(coupon = 'FREEPOST' and :delivery = 'post', 0, :fee)"
        chosen = {**form, "fee": DELIVERIES[form["delivery"]]}
        database.execute(
            f"update orders set delivery = :delivery, total = total + {fee} where delivery is null", chosen
        )


def choice(field: str, options: dict[str, int]) -> str:
    listed = "".join(f"<option>{option}</option>" for option in options)
    return f"<select name={field}>{listed}</select> <button>Go on</button>"


def page() -> str:
    match database.execute("select name, delivery, total from orders").fetchone():
        case None:
            return f"<form method=post><input name=name> {choice('coupon', COUPONS)}</form>"
        case (_, None, _):
            return f"<form method=post>{choice('delivery', DELIVERIES)}</form>"
        case (name, _, total):
            return f"<h1>{escape(name)} pays <output>{total}</output></h1>"


def application(request, respond):
    submit(dict(parse_qsl(request["wsgi.input"].read(int(request["CONTENT_LENGTH"] or 0)).decode())))
    respond("200 OK", [("Content-Type", "text/html; charset=utf-8")])
    return [page().encode()]


class Server(ThreadingMixIn, WSGIServer):
    """A browser opens connections ahead of time, and leaves them silent."""


with make_server("127.0.0.1", 8000, application, Server) as server:
    print("listening", flush=True)
    server.serve_forever()
