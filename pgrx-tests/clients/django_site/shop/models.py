from django.db import models


class Customer(models.Model):
    name = models.TextField()


class Cart(models.Model):
    """Expires 30 minutes after its last write. The model does not mention the column `_ts`."""

    customer = models.ForeignKey(Customer, models.CASCADE)
    token = models.CharField(max_length=64, unique=True)
    note = models.TextField(default="")


class Line(models.Model):
    # Django cascades in Python, where the reaper does not pass. A migration adds a constraint that cascades.
    cart = models.ForeignKey(Cart, models.CASCADE, db_constraint=False)
