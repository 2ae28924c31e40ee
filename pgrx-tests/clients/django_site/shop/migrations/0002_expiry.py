from django.contrib.postgres.operations import CreateExtension
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial"), ("sessions", "0001_initial")]
    operations = [
        CreateExtension("pg_ttl"),
        migrations.RunSQL(
            "SELECT ttl.expire_at('django_session', 'expire_date', hide_expired => true)",
            reverse_sql="SELECT ttl.disable('django_session')",
        ),
        migrations.RunSQL(
            "SELECT ttl.expire_after('shop_cart', '30 minutes')",
            reverse_sql="SELECT ttl.disable('shop_cart')",
        ),
        migrations.RunSQL(
            "ALTER TABLE shop_line ADD CONSTRAINT line_cart FOREIGN KEY (cart_id) REFERENCES shop_cart"
            " ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED",
            reverse_sql="ALTER TABLE shop_line DROP CONSTRAINT line_cart",
        ),
    ]
