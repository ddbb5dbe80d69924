import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('lineage', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Ticket',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('topic', models.CharField(choices=[('delivery', 'Delivery'), ('refund', 'Refund'), ('other', 'Something else')])),
                ('needs_agent', models.BooleanField(default=False)),
                ('thread', models.OneToOneField(editable=False, on_delete=django.db.models.deletion.CASCADE, related_name='ticket', to='lineage.thread')),
            ],
        ),
    ]
