"""python shop.py PORT REDIS_PORT NODE_PORT: a Django site that keeps orders in SQLite, and tells Redis and Node."""

import socket
import sys
import urllib.request

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models
from django.http import JsonResponse
from django.urls import path

PORT, REDIS_PORT, NODE_PORT = map(int, sys.argv[1:])
remembered = {}

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="benchmark",
)
django.setup()


class Order(models.Model):
    step = models.IntegerField()
    note = models.TextField()

    class Meta:
        app_label = "shop"


def redis(script):
    """Runs Lua that gives a number."""
    with socket.create_connection(("127.0.0.1", REDIS_PORT)) as server, server.makefile() as replies:
        server.sendall(f'EVAL "{script}" 0\r\n'.encode())
        return int(replies.readline().removeprefix(":"))


def node(request):
    with urllib.request.urlopen(f"http://127.0.0.1:{NODE_PORT}/{request}") as reply:
        return int(reply.read())


def view(_, wanted):
    if wanted == "digest":
        old = Order.objects.filter(step=-1).count()
        return JsonResponse([old, redis("return redis.call('dbsize')"), node(wanted)], safe=False)
    if wanted != "mark":
        remembered["step"] = step = int(wanted) % 256
        Order.objects.create(step=step, note="new")
        redis(f"redis.call('set', 'step', {step}) return 0")
        node(step)
    steps = [remembered["step"], Order.objects.latest("id").step, redis("return tonumber(redis.call('get', 'step'))")]
    return JsonResponse([*steps, node("mark")], safe=False)


urlpatterns = [path("<wanted>", view)]

call_command("migrate")
with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.bulk_create(Order(step=-1, note=f"order {n} " * 20) for n in range(50_000))
redis("for n = 1, 300000 do redis.call('set', 'key:' .. n, string.rep(n, 20)) end return 0")
call_command("runserver", f"127.0.0.1:{PORT}", use_reloader=False)
