from django.db import migrations, models


def key():
    return ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"))


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel("Customer", [key(), ("name", models.TextField())]),
        migrations.CreateModel(
            "Cart",
            [
                key(),
                ("customer", models.ForeignKey("shop.Customer", models.CASCADE)),
                ("token", models.CharField(max_length=32, unique=True)),
            ],
        ),
        migrations.CreateModel(
            "Line", [key(), ("cart", models.ForeignKey("shop.Cart", models.CASCADE, db_constraint=False))]
        ),
    ]
