"""Ordinary changes to a table that has a policy."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_expiry")]
    operations = [
        migrations.AddField("Cart", "note", models.TextField(default="")),
        migrations.AlterField("Cart", "token", models.CharField(max_length=64, unique=True)),
    ]
