import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade():
    op.create_table(
        "carts", sa.Column("token", sa.Text, primary_key=True), sa.Column("items", sa.Integer, nullable=False)
    )
    op.create_table(
        "invites",
        sa.Column("code", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.execute("SELECT ttl.expire_after('carts', '30 minutes')")
    op.execute("SELECT ttl.expire_at('invites', 'expires_at')")


def downgrade():
    op.drop_table("invites")
    op.drop_table("carts")
